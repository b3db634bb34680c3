package registry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	maxConfig = 4 << 20
	// tokenUser is the user name with which a credential helper marks its secret as a refresh token.
	tokenUser = "<token>"
)

// findLogin looks for a login where Docker would: in the registry's own credential helper, else in the general one,
// else in config.json itself. The zero value means no login. The library's keychain is not used, because it would run a
// helper that a sandbox has put on the PATH.
func findLogin(ctx context.Context, h host.Host, registry string) (authn.AuthConfig, error) {
	path := filepath.Join(cmp.Or(h.Getenv("DOCKER_CONFIG"), filepath.Join(h.Home, ".docker")), "config.json")
	resolved, _, err := h.Resolve(path)
	if errors.Is(err, fs.ErrNotExist) {
		return authn.AuthConfig{}, nil
	}
	var content []byte
	if err == nil {
		content, err = safefs.ReadFile(os.OpenFile, resolved, maxConfig)
	}
	var config struct {
		CredsStore  string
		CredHelpers map[string]string
		Auths       map[string]authn.AuthConfig
	}
	if err == nil && len(bytes.TrimSpace(content)) > 0 && json.Unmarshal(content, &config) != nil {
		err = errors.New(path + " is damaged") // The decoder's error could quote a password.
	}
	if err != nil {
		return authn.AuthConfig{}, msg.WithHint(fmt.Errorf("reading Docker's logins: %w", err), "fix that file, or set DOCKER_CONFIG to another directory")
	}
	helper, own := entryFor(config.CredHelpers, registry)
	if !own {
		helper = config.CredsStore
	}
	if helper != "" {
		return askHelper(ctx, h, helper, registry)
	}
	entry, _ := entryFor(config.Auths, registry)
	return entry, nil
}

// keyFor returns the key under which Docker stores the login for a registry.
func keyFor(registry string) string {
	if registry == dockerHub {
		return authn.DefaultAuthKey
	}
	return registry
}

// entryFor looks up a registry in a map from config.json. It also finds the keys that older versions of Docker wrote,
// which are URLs.
func entryFor[T any](entries map[string]T, registry string) (entry T, ok bool) {
	if entry, ok = entries[keyFor(registry)]; ok {
		return entry, true
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		name, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://"), "/")
		if canonicalHost(name) == registry {
			return entries[key], true
		}
	}
	return entry, false
}

// askHelper runs a Docker credential helper. It returns the zero value if the helper has no login for the registry.
func askHelper(ctx context.Context, h host.Host, helper, registry string) (authn.AuthConfig, error) {
	program := "docker-credential-" + helper
	failed := func(err error) error {
		return msg.WithHint(fmt.Errorf("asking Docker's credential helper: %w", err), "check that "+program+" works, or take it out of Docker's config.json")
	}
	if strings.Contains(helper, "/") {
		return authn.AuthConfig{}, failed(errors.New("its name is a path"))
	}
	cmd, err := h.Command(ctx, program, "get")
	if err != nil {
		return authn.AuthConfig{}, failed(err)
	}
	cmd.Stdin = strings.NewReader(keyFor(registry))
	out, err := cmd.Output()
	var found struct{ Username, Secret string }
	switch {
	case err != nil && bytes.Contains(out, []byte("credentials not found")):
		return authn.AuthConfig{}, nil
	case err != nil:
		return authn.AuthConfig{}, failed(err)
	case json.Unmarshal(out, &found) != nil:
		return authn.AuthConfig{}, failed(errors.New("its answer is not JSON"))
	case found.Username == tokenUser:
		return authn.AuthConfig{IdentityToken: found.Secret}, nil
	}
	return authn.AuthConfig{Username: found.Username, Password: found.Secret}, nil
}
