// A third party's OpenID Connect provider on loopback, which logs everybody in as carol of the group shop.
// It takes the tokens' lifetime in seconds, and prints its issuer's URL.

import { OAuth2Server } from "oauth2-mock-server";

const server = new OAuth2Server();
await server.issuer.keys.generate("RS256");
server.service.on("beforeTokenSigning", ({ payload }) => {
  Object.assign(payload, { sub: "carol", groups: ["shop"], exp: payload.iat + Number(process.argv[2]) });
});
await server.start(0, "127.0.0.1");
server.issuer.url = `http://127.0.0.1:${server.address().port}`;
console.log(server.issuer.url);
