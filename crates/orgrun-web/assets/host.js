// Stores the credentials, and sends authenticated requests to the host.
//
// No cookie is used, because a browser sends cookies to every port of a machine. The token is
// stored per tab, and is sent only after the server has proved that it is the host.

const STORAGE_KEY = "orgrun";
const REQUEST_TIMEOUT_MS = 120_000;
const PROOF_TIMEOUT_MS = 10_000;

/** @type {URLSearchParams} */
let credentials;

/** An error response from the host, as opposed to a network error. */
export class ApiError extends Error {
  /** @param {{code: string, message: string}} error */
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** Moves the credentials out of the URL's fragment, or else restores them from session storage. */
export function loadCredentials() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  credentials = fragment.has("token")
    ? fragment
    : (credentials ?? new URLSearchParams(sessionStorage[STORAGE_KEY]));
  if (fragment.has("token")) history.replaceState(null, "", location.pathname + location.search);
}

/**
 * Sends a request with the user's token, and returns the `result` of the response.
 * @param {string} path
 * @param {{body: string, idempotencyKey: string}} [write] Makes the request a POST.
 */
export async function sendRequest(path, write) {
  const token = credentials.get("token");
  if (!token) throw new ApiError({ code: "unauthorized", message: "This tab has no token." });
  let reply;
  try {
    await verifyHostProof(token, credentials.get("host"));
    const response = await fetch(path, {
      method: write ? "POST" : "GET",
      headers: {
        authorization: `Bearer ${token}`,
        ...(write && { "idempotency-key": write.idempotencyKey }),
      },
      body: write?.body,
      cache: "no-store",
      signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    });
    reply = await response.json();
  } catch (error) {
    // After a reload, a page from the next process to bind the port could read the storage.
    sessionStorage.removeItem(STORAGE_KEY);
    throw error;
  }
  sessionStorage.setItem(STORAGE_KEY, credentials.toString());
  if (!reply.ok) throw new ApiError(reply.error);
  return reply.result;
}

/**
 * Throws unless the server knows `token` and listens on `host`. Over HTTPS, the certificate
 * authenticates the server instead.
 * @param {string} token
 * @param {string | null} host
 */
async function verifyHostProof(token, host) {
  if (!host || location.protocol === "https:") return;
  const challenge = crypto.randomUUID();
  const response = await fetch(`v1/proof?${challenge}`, {
    signal: AbortSignal.timeout(PROOF_TIMEOUT_MS),
  });
  const hexBytes = (await response.text()).match(/../g) ?? [];
  const proof = Uint8Array.from(hexBytes, (hexByte) => Number.parseInt(hexByte, 16));
  const [secret, signedData] = [token, `http://${host}\n${challenge}`].map((text) =>
    new TextEncoder().encode(text),
  );
  const hmac = { name: "HMAC", hash: "SHA-256" };
  const key = await crypto.subtle.importKey("raw", secret, hmac, false, ["verify"]);
  if (!(await crypto.subtle.verify(hmac, key, proof, signedData))) {
    throw new Error(`The server's proof is invalid: another process listens on ${host}.`);
  }
}
