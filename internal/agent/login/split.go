package login

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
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
		// Several of Copilot's credentials can share one entry.
		if strings.Contains(c.access, store.StandInPrefix) || taken[c.Entry] != nil {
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

// DropCopies takes the copies of the user's own logins out of the credentials that Split returned, and reports whether
// there were any. A second store for one refresh token would log the user out. The rest is nil if it holds no credential.
func DropCopies(format spec.LoginFormat, credentials []byte, own []Credential) (rest []byte, dropped bool) {
	doc, _ := parseObject(credentials) // Split has encoded it.
	found := credentialsIn(format, doc)
	copies := 0
	for _, c := range found {
		if slices.ContainsFunc(own, c.SameLogin) {
			delete(doc, c.Entry)
			copies++
		}
	}
	if copies == len(found) {
		return nil, copies > 0
	}
	return doc.encode(), copies > 0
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
