package main

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"strings"
	"time"
)

// settings say how to connect and log in, under librdkafka's names.
type settings map[string]string

func parseSettings(arguments []string) settings {
	parsed := settings{}
	for _, argument := range arguments {
		name, value, _ := strings.Cut(argument, "=")
		parsed[name] = value
	}
	return parsed
}

// tls is nil for a connection without TLS.
func (s settings) tls() *tls.Config {
	if !strings.HasSuffix(s["security.protocol"], "SSL") {
		return nil
	}
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(must(os.ReadFile(s["ssl.ca.location"])))
	if own, given := s["ssl.certificate.location"]; given {
		config.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(own, s["ssl.key.location"]))}
	}
	return config
}

// login has no mechanism for a connection without SASL.
func (s settings) login() (mechanism, user, password string) {
	return s["sasl.mechanism"], s["sasl.username"], s["sasl.password"]
}

func (s settings) millis(name string) (duration time.Duration, given bool) {
	if value, given := s[name]; given {
		return must(time.ParseDuration(value + "ms")), true
	}
	return 0, false
}
