// Package login reads the logins that coding agents keep on the user's machine, and keeps their access tokens fresh.
//
// A refresh token often works only once, and a second use can log the user out. So it has one store, the agent's own,
// and never leaves this package: a sandbox gets a stand-in for the access token, and nothing else.
//
// Start reading at [Read] and [Source.Token]. formats.go knows each agent's file, and refresh.go has the steps of a
// refresh.
package login

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/charset"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// MaxStore limits a file that holds a login. Claude Code keeps a key among settings that reach a few megabytes.
const MaxStore = 32 << 20

// errDamaged replaces the errors of package json, which may quote a part of a token.
var errDamaged = errors.New("it is not a JSON object")

// A Credential is one login or key in a store. Its exported fields hold nothing secret.
type Credential struct {
	// Entry tells it from the others in its store.
	Entry string
	// IsKey is true for an API key, which never expires.
	IsKey bool
	// Plan and Tier name the subscription, and Account identifies it, where the store says so.
	Plan, Tier, Account string
	Scopes              []string
	// Claims holds those claims of an OpenAI token that describe the plan.
	Claims Claims

	access, refresh string
	// expires is zero if the access token does not say when it ends.
	expires time.Time
	// clientID is set if the login was made by another client than the usual one.
	clientID string
	// signedInAt is when the user logged in, in seconds, which a refresh does not change. It is zero if unknown.
	signedInAt int64
}

// SameLogin reports whether one of the two was copied from the other, even if either has been refreshed since.
func (c Credential) SameLogin(other Credential) bool {
	sameToken := c.refresh != "" && c.refresh == other.refresh
	sameSignIn := c.signedInAt != 0 && c.signedInAt == other.signedInAt && c.Account == other.Account
	return sameToken || sameSignIn
}

// Read returns the credentials in a store, the preferred one first. A store that does not exist has none. Its errors
// never quote the store's content.
func Read(ctx context.Context, h host.Host, store spec.LoginStore) ([]Credential, error) {
	doc, err := load(ctx, h, store)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", store, err)
	}
	return credentialsIn(store.Format, doc), nil
}

func credentialsIn(format spec.LoginFormat, doc object) []Credential {
	return slices.DeleteFunc(formatOf(format).parse(doc), func(c Credential) bool { return c.access == "" })
}

// An object is a JSON object whose values are kept as they were written, so that unknown fields survive a change.
type object map[string]json.RawMessage

func parseObject(content []byte) (object, error) {
	var doc object
	err := json.Unmarshal([]byte(charset.Decode(content)), &doc)
	if err != nil || doc == nil {
		return nil, errDamaged
	}
	return doc, nil
}

// field returns the value of a field, or the zero value if it is missing or has another type.
func field[T any](o object, name string) T {
	var value, zero T
	if json.Unmarshal(o[name], &value) != nil {
		return zero
	}
	return value
}

// setField sets a field, unless value is the zero value.
func setField[T string | int64](o object, name string, value T) {
	var zero T
	if value != zero {
		o[name], _ = json.Marshal(value) // A string or a number cannot fail.
	}
}

func (o object) encode() []byte {
	content, _ := json.Marshal(o) // Each value has been parsed or encoded before.
	return content
}
