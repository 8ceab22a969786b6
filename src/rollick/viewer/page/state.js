// What is being looked at lives in the address, so that reloading, links and the back button work.

export const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

const query = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== "")).toString();

export const address = (changes) => "#" + query({ ...state(), ...changes });

// What an episode list is narrowed by. A link to a task or a step clears the rest.
export const UNFILTERED = { steps: null, task: null, set: null, status: null, least: null, most: null, text: null };

export function go(changes) {
  location.hash = address(changes);
}

// For a setting that its view applies itself, without being built again.
export const remember = (changes) => history.replaceState(null, "", address(changes));

export const url = (route, values) => `${route}?${query(values)}`;

export async function ask(route, values = {}) {
  const response = await fetch(url(route, values));
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}
