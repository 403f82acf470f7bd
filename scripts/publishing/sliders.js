// The sliders of the site and the slides. Each place has a picture, which frames.py drew when the page was built.
addEventListener("DOMContentLoaded", () => {
  for (const explorer of document.querySelectorAll(".moving")) {
    const sliders = [...explorer.querySelectorAll("input")], picture = explorer.querySelector("img");
    const address = places => `${explorer.dataset.frames}-${places.join("-")}.jpg`;
    const show = () => {
      const places = sliders.map(slider => slider.valueAsNumber);
      picture.src = address(places);
      picture.closest("a")?.setAttribute("href", address(places));
      sliders.forEach((slider, moved) => {
        slider.nextElementSibling.value = slider.ariaValueText = JSON.parse(slider.dataset.texts)[places[moved]];
        for (const next of [places[moved] - 1, places[moved] + 1]) {  // fetched ahead, so that a drag does not wait
          if (next >= 0 && next <= slider.max) new Image().src = address(places.with(moved, next));
        }
      });
    };
    explorer.addEventListener("input", show);
    explorer.addEventListener("keydown", event => event.key.startsWith("Arrow") && event.stopPropagation());
    show();
  }
});
