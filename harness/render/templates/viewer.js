// Pictures open large in a dialog. An example is one slide with several layers, and any other picture is a slide of its own.
const viewer = (() => {
  const dialog = document.querySelector("dialog"), slides = [], slideOfImage = new Map();
  const part = name => dialog.querySelector(`[data-part="${name}"]`);
  let position = 0, layer = 0;

  function draw() {
    const { gallery, photo, layers } = slides[position];
    layer = Math.min(layer, layers.length - 1);
    const showsOverlay = !photo || part("overlay").checked, copy = figure => figure.querySelector("img").cloneNode();
    const shown = photo ? [copy(photo)] : [], labels = layers[layer].querySelector("svg");
    if (showsOverlay) {
      shown.push(copy(layers[layer]));
      if (photo) shown.at(-1).style.opacity = part("opacity").value / 100;
      if (labels && part("labels").checked) shown.push(labels.cloneNode(true));
    }
    part("stage").replaceChildren(...shown);
    [...part("layers").children].forEach((button, index) => { button.ariaPressed = index === layer && showsOverlay; });
    part("labels").parentElement.hidden = !gallery.querySelector("svg");
  }

  function chooseLayer(index) {
    layer = index;
    part("overlay").checked = true;
    draw();
  }

  function show(index) {
    const before = dialog.open ? slides[position] : null;
    position = (index + slides.length) % slides.length;
    const { gallery, photo, layers, title } = slides[position];
    const hadFocus = [...part("layers").children].indexOf(document.activeElement);
    part("title").textContent = title;
    part("position").textContent = `${position + 1} of ${slides.length}`;
    part("legend").replaceChildren(...gallery.querySelector(".legend")?.cloneNode(true).childNodes ?? []);
    part("layers").replaceChildren(...(layers.length > 1 ? layers : []).map((figure, index) => {
      const button = element("button", figure.querySelector("img").alt);
      button.addEventListener("click", () => chooseLayer(index));
      return button;
    }));
    for (const name of ["overlay", "opacity"]) part(name).parentElement.hidden = !photo;
    if (photo && !before?.photo) part("opacity").value = 100 * gallery.dataset.opacity;
    draw();
    if (!dialog.open) dialog.showModal();
    else if (hadFocus >= 0) (part("layers").children[hadFocus] ?? part("close")).focus();
  }

  function open(index, figure) {
    const { layers } = slides[index];
    layer = layers.includes(figure) ? layers.indexOf(figure) : Math.min(1, layers.length - 1);
    part("overlay").checked = !figure || layers.includes(figure);
    show(index);
  }

  for (const gallery of document.querySelectorAll(".gallery")) {
    const figures = [...gallery.querySelectorAll("figure")], isExample = "image" in gallery.dataset;
    if (isExample) slideOfImage.set(gallery.dataset.image, slides.length);
    for (const members of isExample ? [figures] : figures.map(figure => [figure])) {
      const photo = "opacity" in gallery.dataset ? members[0] : null, index = slides.length;
      const title = isExample ? gallery.querySelector("h3").textContent : members[0].querySelector("img").alt;
      slides.push({ gallery, photo, title, layers: members.filter(figure => figure !== photo) });
      for (const figure of members) figure.querySelector("button").addEventListener("click", () => open(index, figure));
    }
  }
  if (dialog) {
    dialog.addEventListener("input", draw);
    dialog.addEventListener("close", () => part("stage").replaceChildren());
    dialog.addEventListener("click", event => event.target === dialog && dialog.close());
    part("close").addEventListener("click", () => dialog.close());
    part("previous").addEventListener("click", () => show(position - 1));
    part("next").addEventListener("click", () => show(position + 1));
    document.addEventListener("keydown", event => {
      if (!dialog.open || event.ctrlKey || event.metaKey || event.altKey) return;
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key], toggle = { o: "overlay", l: "labels" }[event.key.toLowerCase()];
      if (step && event.target !== part("opacity")) show(position + step);
      else if (toggle) part(toggle).click();
      else if (/^[1-9]$/.test(event.key) && event.key <= slides[position].layers.length) chooseLayer(event.key - 1);
      else return;
      event.preventDefault();
    });
  }
  return { has: id => slideOfImage.has(id), openImage: id => open(slideOfImage.get(id), null) };
})();
