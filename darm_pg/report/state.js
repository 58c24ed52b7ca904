// Every choice lives in the address, and the page is drawn from the address alone. So Back, Forward and links agree.

const CHOICES = ["segment", "search", "item", "show", "sort", "repeats", "baskets", "customers", "moved"];

function chosen() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(CHOICES.map(name => [name, parameters.get(name)]));
}

function addressWith(changes) {
  const entries = Object.entries({ ...chosen(), ...changes }).filter(([, value]) => value !== null);
  return `#${new URLSearchParams(entries)}`;
}

let lastTyped;

// Typing in one box is one step of the history, however many keys it takes.
function choose(changes, typedIn) {
  history[typedIn && typedIn === lastTyped ? "replaceState" : "pushState"](null, "", addressWith(changes));
  lastTyped = typedIn;
  render();
}

function productLink(product, ...more) {
  const changes = { item: product.item, search: null };
  function onclick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    choose(changes);
    scrollTo(0, 0);
    byId("lookup-title").focus({ preventScroll: true });
  }
  return element("a", { href: addressWith(changes), onclick }, productName(product), more);
}

function productName(product) {
  return [element("bdi", {}, product.title), product.needsCode && [" ", element("small", {}, `(${product.item})`)]];
}

const productLinks = side => side.map((product, at) => [at > 0 && " + ", productLink(product)]);

function setOptions(id, options, value) {
  byId(id).replaceChildren(...options.map(([key, title]) => new Option(title, key)));
  byId(id).value = value;
}
