// The server marks a message that a stop or a failure cut off.
export const cutShortNote = {
  render: ({ message, position }) =>
    position === "after" && message.metadata?.cutShort ? <small className="cut-short">This reply was cut short.</small> : null,
};
