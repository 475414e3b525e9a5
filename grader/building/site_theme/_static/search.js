// A search needs every word to match, and a pasted error has the reader's own shapes and ops in it.
{
  const phrase = "modified by an inplace operation";
  const asked = new URLSearchParams(location.search).get("q") || "";
  if (asked !== phrase && /needed for gradient computation|by an in-?place operation|(is at|expected) version \d/i.test(asked)) {
    history.replaceState(null, "", "?" + new URLSearchParams({ q: phrase }));
  }
}
