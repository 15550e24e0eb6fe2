package main

import (
	"encoding/json"
	"log"
	"net/http"
	"net/url"
)

// token asks the provider for a new token, with the client credentials grant.
func (s settings) token() string {
	response := must(http.PostForm(s["sasl.oauthbearer.token.endpoint.url"], url.Values{
		"grant_type":    {"client_credentials"},
		"client_id":     {s["sasl.oauthbearer.client.id"]},
		"client_secret": {s["sasl.oauthbearer.client.secret"]},
	}))
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		log.Fatal("the provider answers ", response.Status)
	}
	var answer struct {
		AccessToken string `json:"access_token"`
	}
	check(json.NewDecoder(response.Body).Decode(&answer))
	return answer.AccessToken
}
