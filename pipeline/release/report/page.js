for (const command of document.querySelectorAll(".command")) {
  const button = Object.assign(document.createElement("button"), {textContent: "Copy"});
  command.before(button);
  // Lines break between words, and never at a flag's hyphens.
  const word = text => Object.assign(document.createElement("span"), {textContent: text, style: "white-space: pre"});
  command.replaceChildren(...command.textContent.split(/(\s+)/).map((text, index) => index % 2 ? text : word(text)));
  command.style.whiteSpace = "pre-wrap";
  button.onclick = () => {
    getSelection().selectAllChildren(command);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  };
}
const zoom = document.querySelector("dialog");
zoom.onclick = () => zoom.close();
for (const image of document.images) image.onclick = () => {
  zoom.replaceChildren(Object.assign(image.cloneNode(), {style: `min-width: min(${image.naturalWidth}px, 400vw)`}));
  zoom.showModal();
};
