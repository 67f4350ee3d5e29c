// Calls to the service. A failure is an Error with the service's own words.

export const session = { token: sessionStorage.getItem("token") ?? "" };

export class Refusal extends Error {
  constructor(status, body) {
    super(body?.detail ?? (status ? `The service answered HTTP ${status}.` : "The service cannot be reached."));
    this.status = status;
  }
}

// Ids go into a path only through this tag.
export const path = (parts, ...ids) => "v1/" + String.raw(parts, ...ids.map(encodeURIComponent));

export const newId = () => crypto.getRandomValues(new Uint32Array(2)).reduce((id, part) => id + part.toString(36), "");

// XMLHttpRequest, since fetch cannot report how much of a file has been sent.
export function call(method, url, body, onProgress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(method, url);
    request.responseType = "json";
    request.setRequestHeader("Authorization", `Bearer ${session.token}`);
    if (body) request.setRequestHeader("Content-Type", body instanceof Blob ? "application/octet-stream" : "application/json");
    if (onProgress) request.upload.onprogress = (event) => onProgress(event.loaded / event.total || 0);
    request.onloadend = () =>
      request.status >= 200 && request.status < 300
        ? resolve(request.response)
        : reject(new Refusal(request.status, request.response));
    request.send(body instanceof Blob ? body : JSON.stringify(body));
  });
}
