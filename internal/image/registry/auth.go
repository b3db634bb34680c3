package registry

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

const maxToken = 1 << 20

// A challenge is one WWW-Authenticate header, with its scheme and names in lower case.
type challenge struct {
	scheme string
	params map[string]string
}

func parseChallenge(header string) challenge {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(header), " ")
	c := challenge{strings.ToLower(scheme), map[string]string{}}
	for {
		name, after, ok := strings.Cut(strings.TrimLeft(rest, ", \t"), "=")
		if !ok {
			return c
		}
		var value string
		value, rest = cutValue(strings.TrimLeft(after, " \t"))
		c.params[strings.ToLower(strings.TrimSpace(name))] = value
	}
}

func cutValue(s string) (value, rest string) {
	if !strings.HasPrefix(s, `"`) {
		value, rest, _ = strings.Cut(s, ",")
		return strings.TrimSpace(value), rest
	}
	var unquoted []byte
	for i := 1; i < len(s); i++ {
		if s[i] == '"' {
			return string(unquoted), s[i+1:]
		} else if s[i] == '\\' && i+1 < len(s) {
			i++
		}
		unquoted = append(unquoted, s[i])
	}
	return string(unquoted), ""
}

// authorize answers a 401. stale is the header that was refused: if another request has replaced it since, that will do.
func (c *Client) authorize(ctx context.Context, headers []string, stale string) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.authorization != stale {
		return nil
	}
	if c.login == nil {
		found, err := findLogin(ctx, c.host, c.ref.Registry)
		// An image that is open to all needs no login, so the cause is kept for a refusal.
		if c.login = &found; err != nil {
			c.loginErr.Store(&err)
		}
	}
	for _, header := range headers {
		if asked := parseChallenge(header); asked.scheme == "bearer" {
			c.authorization, err = c.token(ctx, asked)
			return err
		} else if asked.scheme == "basic" {
			c.authorization = c.login.basic()
		}
	}
	return nil
}

func (l login) basic() string {
	if l == (login{}) {
		return ""
	}
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(l.Username+":"+l.Secret))
}

// token asks the service that the registry names for the right to pull this one repository.
func (c *Client) token(ctx context.Context, asked challenge) (string, error) {
	realm, err := url.Parse(asked.params["realm"])
	if err != nil {
		return "", errors.New("the registry names no token service")
	} else if err := c.mayVisit(realm); err != nil {
		return "", err
	}
	query := realm.Query()
	query.Set("scope", "repository:"+c.ref.Repository+":pull")
	if service := asked.params["service"]; service != "" {
		query.Set("service", service)
	}
	method, header, body := http.MethodGet, http.Header{}, ""
	if c.login.Username == tokenUser {
		query.Set("grant_type", "refresh_token")
		query.Set("refresh_token", c.login.Secret)
		query.Set("client_id", userAgent)
		header.Set("Content-Type", "application/x-www-form-urlencoded")
		method, body = http.MethodPost, query.Encode()
	} else if realm.RawQuery = query.Encode(); c.login.basic() != "" {
		header.Set("Authorization", c.login.basic())
	}
	response, err := c.send(ctx, method, realm.String(), header, body)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", c.refusal(response)
	}
	var granted struct {
		Token       string `json:"token"`
		AccessToken string `json:"access_token"`
	}
	if json.NewDecoder(io.LimitReader(response.Body, maxToken)).Decode(&granted) != nil || granted.Token+granted.AccessToken == "" {
		return "", fmt.Errorf("the token service at %s gave no token", realm.Host)
	}
	return "Bearer " + cmp.Or(granted.Token, granted.AccessToken), nil
}
