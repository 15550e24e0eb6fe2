// Serves oauth2-mock-server on loopback, for ../provider.py. The only argument is the settings, as JSON.
// Each line of stdin is a command. Each line of stdout tells of a command that is done, or of a token.
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { OAuth2Issuer, OAuth2Service } from "oauth2-mock-server";

const { host, port, lifetime, audience, groups, secret, person } = JSON.parse(process.argv[2]);
// One for each published key, the newest last. The library cannot remove a key, and would sign with each in turn.
let services = [];
let lastKey = 0;

function tell(event) {
  console.log(JSON.stringify(event));
}

// The client's id and secret, from the header or else from the form.
function credentials({ headers, body }) {
  const basic = headers.authorization?.match(/^Basic (.*)/)?.[1];
  return basic ? atob(basic).split(":").map(decodeURIComponent) : [body.client_id, body.client_secret];
}

function fillClaims({ payload }, request) {
  payload.sub = request.body.grant_type === "client_credentials" ? credentials(request)[0] : person;
  // An ID token already names its client.
  payload.aud ??= audience;
  Object.assign(payload, { exp: payload.iat + lifetime, groups });
}

function answer(response, request, key) {
  const [client, given] = credentials(request);
  if (request.body.grant_type === "client_credentials" && given !== secret) {
    Object.assign(response, { statusCode: 401, body: { error: "invalid_client" } });
  } else {
    response.body.expires_in = lifetime;
    tell({ client, key });
  }
}

const server = createServer((request, response) => {
  if (request.url === "/jwks") {
    response.setHeader("content-type", "application/json");
    response.end(JSON.stringify({ keys: services.flatMap((service) => service.issuer.keys.toJSON()) }));
  } else {
    services.at(-1).requestHandler(request, response);
  }
});

const commands = {
  async rotate() {
    const [issuer, key] = [new OAuth2Issuer(), ++lastKey];
    issuer.url = `http://${host}:${port}`;
    await issuer.keys.generate("RS256", { kid: `key-${key}` });
    const service = new OAuth2Service(issuer);
    service.on("beforeTokenSigning", fillClaims);
    service.on("beforeResponse", (response, request) => answer(response, request, key));
    services.push(service);
  },
  retire() {
    services = services.slice(-1);
  },
  async up() {
    await once(server.listen(port, host), "listening");
  },
  async down() {
    server.close().closeAllConnections();
    await once(server, "close");
  },
};

for await (const command of createInterface({ input: process.stdin })) {
  await commands[command]();
  tell({ done: command });
}
process.exit();
