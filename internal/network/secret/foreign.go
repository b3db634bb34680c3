package secret

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Beside a stand-in, these are the most that passes for something other than a second credential.
const (
	maxScheme      = 16 // as in "Bearer"
	maxUserName    = 31 // some hosts take a token there; an email address may be longer
	maxPlaceholder = 16 // as the password, as in "x-oauth-basic"
)

// Foreign looks in a request for a credential that is not one of the sandbox's stand-ins, and says where it is.
// The target is the request's path and query, as sent.
func (b Binding) Foreign(h http.Header, target string) (where string, found bool) {
	if !b.exclusive() {
		return "", false
	}
	for name, values := range h {
		if credentialName(name) && slices.ContainsFunc(values, b.set.foreign) {
			return "the " + name + " header", true
		}
	}
	// A browser cannot set headers on a WebSocket, so some APIs take a key as a subprotocol.
	for protocol := range strings.SplitSeq(strings.Join(h.Values("Sec-WebSocket-Protocol"), ","), ",") {
		if name, v, _ := strings.Cut(strings.TrimSpace(protocol), "."); credentialName(name) && b.set.foreign(v) {
			return "the Sec-WebSocket-Protocol header", true
		}
	}
	_, query, _ := strings.Cut(target, "?")
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
		name, v, _ := strings.Cut(pair, "=")
		if name = unescape(name); credentialName(name) && b.set.foreign(unescape(v)) {
			return "the " + name + " parameter", true
		}
	}
	return "", false
}

func unescape(s string) string {
	if plain, err := url.QueryUnescape(s); err == nil {
		return plain
	}
	return s
}

// credentialName goes by the letters alone, since servers differ on case, hyphens and underscores.
func credentialName(name string) bool {
	letters := strings.Map(func(r rune) rune {
		if r < 'a' || r > 'z' {
			return -1
		}
		return r
	}, strings.ToLower(name))
	if letters == "key" || letters == "token" {
		return true
	}
	return slices.ContainsFunc([]string{
		"authorization", "apikey", "apitoken", "authkey", "authtoken", "accesstoken", "bearertoken", "privatetoken",
		"jobtoken", "deploytoken", "vaulttoken", "securitytoken", "subscriptionkey", "clientsecret",
		"amzcredential", "googcredential",
	}, func(suffix string) bool { return strings.HasSuffix(letters, suffix) })
}

// foreign reports whether v holds more than a stand-in and its usual wrapping.
func (s *Set) foreign(v string) bool {
	if pair, _, ok := basic(v); ok && pair != "" {
		user, password, _ := strings.Cut(pair, ":")
		if s.standIn(password) {
			return len(user) > maxUserName && !strings.Contains(user, "@") && !s.standIn(user)
		}
		if s.standIn(user) {
			return len(password) > maxPlaceholder
		}
	}
	if v == "" || strings.EqualFold(v, "Bearer") {
		return false
	}
	if scheme, rest, ok := strings.Cut(v, " "); ok && len(scheme) <= maxScheme && !strings.ContainsAny(scheme, ",;") {
		v = strings.TrimSpace(rest)
	}
	return !s.standIn(strings.Trim(strings.TrimPrefix(v, "token="), `"`))
}

// standIn also knows the stand-ins of other hosts' secrets: they open no account.
func (s *Set) standIn(v string) bool {
	return slices.ContainsFunc(s.secrets, func(s Secret) bool { return s.StandIn == v })
}
