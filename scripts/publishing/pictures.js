// A figure opens at its full size on a tap.
addEventListener("DOMContentLoaded", () => {
  for (const picture of document.querySelectorAll("article img:not(a img)")) {
    const link = Object.assign(document.createElement("a"), {href: picture.src});
    picture.replaceWith(link);
    link.append(picture);
  }
});
