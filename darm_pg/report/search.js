// Finds products by name or code. All words must be in one product, and whole words come before fragments.

const folded = text =>
  text
    .normalize("NFKD")
    .replace(/[\u0300-\u036f]/g, "")
    .toLowerCase()
    .replace(/\s+/g, " ")
    .trim();
const spaced = text => ` ${text.replace(/[^\p{L}\p{N}\p{M}]+/gu, " ").trim()} `;

let searchIndex;

function indexProducts() {
  searchIndex ??= products.map(product => {
    const [title, item] = [folded(product.title), folded(product.item)];
    return { product, title, item, words: spaced(`${title} ${item}`) };
  });
  return searchIndex;
}

// The commonest first. `exact` is the one product that the text names, if there is one.
function matchProducts(text, shop) {
  const query = folded(text);
  const words = spaced(query).split(" ").filter(Boolean);
  const having = patterns =>
    patterns.length ? indexProducts().filter(one => patterns.every(pattern => pattern.test(one.words))) : [];
  let found = having(words.map(word => new RegExp(` ${word}(e?s)? `)));
  if (!found.length) found = having(words.map(word => new RegExp(` ${word}`)));
  if (!found.length) found = indexProducts().filter(one => one.title.includes(query) || one.item.includes(query));

  let named = found.filter(one => one.title === query || one.item === query).map(one => one.product);
  if (named.length > 1) named = named.filter(product => [product.title, product.item].includes(text.trim()));
  const matches = found.map(one => one.product).sort((a, b) => shop.count(b) - shop.count(a));
  return { matches, exact: matches.length === 1 ? matches[0] : named.length === 1 ? named[0] : undefined };
}
