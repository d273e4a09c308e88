// What the script of every page begins with.
export const byId = (id) => document.getElementById(id);
export const data = JSON.parse(byId("data").textContent);

// Strings become text nodes, never markup.
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}
