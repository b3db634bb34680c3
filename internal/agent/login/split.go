package login

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// Split divides a store that was found inside a sandbox into the part that holds real credentials, and the rest. Either
// is nil if it would be empty. Stand-ins, and the tokens of Claude Code's MCP servers, belong to the rest.
func Split(format spec.LoginFormat, content []byte) (credentials, rest []byte) {
	doc, _ := parseObject(content) // Damaged content holds no credential.
	taken := object{}
	for _, c := range credentialsIn(format, doc) {
		if strings.Contains(c.access, store.StandInPrefix) {
			continue
		}
		if format == spec.CodexLogin || format == spec.GeminiLogin {
			return doc.encode(), nil
		}
		taken[c.Entry] = doc[c.Entry]
		delete(doc, c.Entry)
	}
	switch {
	case len(taken) == 0:
		return nil, bytes.Clone(content)
	case len(doc) == 0:
		return taken.encode(), nil
	default:
		return taken.encode(), doc.encode()
	}
}

// Add puts the credentials that Split returned in a file of paddock's own, in place of any with the same names.
func Add(ctx context.Context, to spec.LoginStore, credentials []byte) error {
	added, err := parseObject(credentials)
	if err != nil {
		return err
	}
	doc, err := load(ctx, host.Host{}, to)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errDamaged) {
		doc = object{}
	} else if err != nil {
		return err
	}
	maps.Copy(doc, added)
	return replaceFile(to.File, doc.encode())
}
