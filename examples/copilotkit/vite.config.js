const { AGUI_URL = "http://127.0.0.1:8000", AGUI_API_KEY = "demo" } = process.env;

export default {
  server: {
    proxy: {
      "/api": {
        target: AGUI_URL,
        changeOrigin: true,
        rewrite: (path) => path.slice("/api".length),
        // The proxy signs in for the page, so that no key is built into it.
        headers: { Authorization: `Bearer ${AGUI_API_KEY}` },
        // Vite would leave the page waiting on a stream whose server has died.
        configure: (proxy) =>
          proxy.on("proxyRes", (answer, _, toPage) => answer.on("error", () => toPage.destroy())),
      },
    },
  },
  build: { reportCompressedSize: false },
};
