// Boxes that stay at their end as they fill or shrink, until the user turns to something in them.

import { $ } from "./dom.js";

const NEAR_PX = 24;

class Tail {
  #box;
  #isFollowing = true;
  #top = 0;

  constructor(box) {
    this.#box = box;
    new ResizeObserver(() => this.#follow()).observe(box);
    new MutationObserver(() => this.#follow()).observe(box, { subtree: true, childList: true, attributeFilter: ["hidden"] });
    box.onscroll = () => {
      const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_PX;
      this.#isFollowing = isAtEnd || (this.#isFollowing && box.scrollTop >= this.#top);
      this.#top = box.scrollTop;
    };
  }

  pause() {
    this.#isFollowing = false;
  }

  resume() {
    this.#isFollowing = true;
    this.#follow();
  }

  #follow() {
    if (!this.#isFollowing) return;
    this.#box.scrollTop = this.#box.scrollHeight;
    this.#top = this.#box.scrollTop;
  }
}

export const tails = { chat: new Tail($("scroller")), runs: new Tail($("runs")), events: new Tail($("events")) };
