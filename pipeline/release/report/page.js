for (const command of document.querySelectorAll(".command")) {
  const button = Object.assign(document.createElement("button"), {textContent: "Copy"});
  command.before(button);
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
