package registry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/regular"
)

const (
	maxConfig = 4 << 20
	// hubKey is what docker login files Docker Hub under.
	hubKey = "https://index.docker.io/v1/"
	// tokenUser is the name by which a helper says that its secret is a refresh token.
	tokenUser = "<token>"
)

// A login is what docker login stored. The zero value is none.
type login struct{ Username, Secret string }

// findLogin asks what Docker would: the registry's own helper, else the general one, else the file itself.
func findLogin(ctx context.Context, h host.Host, registry string) (login, error) {
	path := filepath.Join(cmp.Or(h.Getenv("DOCKER_CONFIG"), filepath.Join(h.Home, ".docker")), "config.json")
	resolved, _, err := h.Resolve(path)
	if errors.Is(err, fs.ErrNotExist) {
		return login{}, nil
	}
	var content []byte
	if err == nil {
		content, err = regular.Read(os.OpenFile, resolved, maxConfig)
	}
	var config struct {
		CredsStore  string
		CredHelpers map[string]string
		Auths       map[string]struct{ Auth, Username, Password, IdentityToken string }
	}
	if err == nil && len(bytes.TrimSpace(content)) > 0 && json.Unmarshal(content, &config) != nil {
		err = errors.New(path + " is damaged") // the decoder's words could quote a password
	}
	if err != nil {
		return login{}, hint.With(fmt.Errorf("reading Docker's logins: %w", err), "mend that file, or set DOCKER_CONFIG to another directory")
	}
	helper, own := entryFor(config.CredHelpers, registry)
	if !own {
		helper = config.CredsStore
	}
	if helper != "" {
		return askHelper(ctx, h, helper, registry)
	}
	entry, _ := entryFor(config.Auths, registry)
	if entry.IdentityToken != "" {
		return login{tokenUser, entry.IdentityToken}, nil
	} else if pair, err := base64.StdEncoding.DecodeString(entry.Auth); err == nil && len(pair) > 0 {
		entry.Username, entry.Password, _ = strings.Cut(string(pair), ":")
	}
	return login{entry.Username, entry.Password}, nil
}

func keyFor(registry string) string {
	if registry == hub {
		return hubKey
	}
	return registry
}

// entryFor also finds the keys that older Dockers wrote, which are URLs.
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

func askHelper(ctx context.Context, h host.Host, helper, registry string) (found login, err error) {
	program := "docker-credential-" + helper
	failed := func(err error) error {
		return hint.With(fmt.Errorf("asking Docker's credential helper: %w", err), "check that "+program+" works, or take it out of Docker's config.json")
	}
	if strings.Contains(helper, "/") {
		return login{}, failed(errors.New("its name is a path"))
	}
	cmd, err := h.Command(ctx, program, "get")
	if err != nil {
		return login{}, failed(err)
	}
	cmd.Stdin = strings.NewReader(keyFor(registry))
	out, err := cmd.Output()
	switch {
	case err != nil && bytes.Contains(out, []byte("credentials not found")):
		return login{}, nil
	case err != nil:
		return login{}, failed(err)
	case json.Unmarshal(out, &found) != nil:
		return login{}, failed(errors.New("its answer is not JSON"))
	}
	return found, nil
}
