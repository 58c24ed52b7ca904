// What the reader looked up: one product, or all that match.

const MATCHES_SHOWN = 8;

function drawLookup({ shop, choices, product, matches, wanted }) {
  byId("lookup").hidden = !wanted;
  if (!wanted) return;
  const quoted = `“${choices.search ?? choices.item}”`;
  if (product) {
    byId("lookup-title").replaceChildren(element("span", {}, productName(product)));
    say("lookup-about", aboutProduct(shop, product));
  } else if (matches.length) {
    say("lookup-title", `${whole(matches.length)} products match ${quoted}`);
    say("lookup-about", "The findings below are for all of them together.");
  } else {
    say("lookup-title", `No product matches ${quoted}`);
    say(
      "lookup-about",
      `This page knows all ${counted(products.length, "product")} in these baskets. Try fewer words.`,
    );
  }
  drawMatches(
    shop,
    matches.filter(one => one !== product),
    product ? "Similar names:" : "Choose one:",
    MATCHES_SHOWN,
  );
}

function aboutProduct(shop, product) {
  const { count, value } = shop.stock.get(product) ?? {};
  if (!count) return "It is in none of these baskets.";
  const worth = hasValues ? `, and brought ${amount(value ?? 0)} in ${facts.value_column}` : "";
  return `It is in ${counted(count, "basket")}, or ${percent(count / shop.baskets)} of all${worth}.`;
}

function drawMatches(shop, matches, lead, count) {
  const links = matches
    .slice(0, count)
    .map(product => productLink(product, " ", element("small", {}, `in ${counted(shop.count(product), "basket")}`)));
  function onclick() {
    drawMatches(shop, matches, lead, count + 50);
    byId("matches").querySelectorAll("a")[count].focus();
  }
  const more = matches.length > count ? [element("button", { onclick }, `${whole(matches.length - count)} more`)] : [];
  byId("matches").replaceChildren(
    ...(links.length ? [lead, ...links, ...more] : []).map(one => element("li", {}, one)),
  );
}
