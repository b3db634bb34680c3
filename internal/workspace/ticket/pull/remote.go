package pull

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
	"github.com/paddock-sandbox/paddock/internal/workspace/ticket"
)

// A forgeAddress identifies a repository on a forge. None of its parts needs escaping, in a URL or on a terminal.
type forgeAddress struct {
	host, owner, name string
	overSSH           bool
}

func isName(s string) bool {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
	return strings.Trim(s, ".") != "" && strings.Trim(s, letters) == ""
}

// parseAddress parses a remote's URL, in any form that git accepts.
func parseAddress(remote string) (forgeAddress, bool) {
	// git reads USER@HOST:PATH as an ssh address.
	if before, path, ok := strings.Cut(remote, ":"); ok && !strings.Contains(remote, "://") && !strings.Contains(before, "/") {
		remote = "ssh://" + before + "/" + path
	}
	parsed, err := url.Parse(remote)
	if err != nil {
		return forgeAddress{}, false
	}
	address := forgeAddress{host: strings.ToLower(parsed.Hostname()), overSSH: strings.Contains(parsed.Scheme, "ssh")}
	address.owner, address.name, _ = strings.Cut(strings.TrimSuffix(strings.Trim(parsed.Path, "/"), ".git"), "/")
	// gh identifies a host only by name, so it would confuse a repository on another port with the one on port 443.
	web := (parsed.Scheme == "https" || parsed.Scheme == "http") && (parsed.Port() == "" || parsed.Port() == "443")
	return address, (address.overSSH || web) && isName(address.host) && address.host[0] != '-' && isName(address.owner) && isName(address.name)
}

// A repo is one of a ticket's repositories, as the user's own config describes it.
type repo struct {
	ticket.Repo
	host host.Host
	// pushTo is the remote that the branch is pushed to, and owner is that remote's owner. pushTo differs from Remote
	// if the user has a fork.
	pushTo, owner string
	forge         forgeAddress
}

// newRepo looks up the forge address and the push remote of one of a ticket's repositories.
func newRepo(ctx context.Context, h host.Host, ticketRepo ticket.Repo) (*repo, error) {
	repository := &repo{Repo: ticketRepo, host: h}
	if repository.Remote == "" {
		repository.Remote = "origin" // The remote may have been added after the ticket was made.
	}
	var err error
	if repository.forge, err = repository.address(ctx, repository.Remote); err != nil {
		return nil, err
	}
	repository.pushTo, repository.owner = cmp.Or(repository.config(ctx, "remote.pushDefault"), repository.Remote), repository.forge.owner
	if repository.pushTo == repository.Remote {
		return repository, nil
	}
	fork, err := repository.address(ctx, repository.pushTo)
	repository.owner = fork.owner
	return repository, err
}

func (r *repo) git(ctx context.Context, args ...string) (string, error) {
	return ticket.Git(ctx, r.host, r.Repo, args...)
}

func (r *repo) config(ctx context.Context, key string) string {
	value, _ := r.git(ctx, "config", "--get", key) // it fails for a key that is not set
	return value
}

func (r *repo) address(ctx context.Context, remote string) (forgeAddress, error) {
	// The URL is never shown, as it may hold a password.
	raw, err := r.git(ctx, "remote", "get-url", "--", remote)
	if ctx.Err() != nil {
		return forgeAddress{}, ctx.Err()
	} else if err != nil {
		return forgeAddress{}, msg.WithHint(errors.New("it has no remote "+remote),
			"add one: git -C "+msg.Quote(r.Origin)+" remote add "+msg.Quote(remote)+" URL")
	}
	forge, ok := parseAddress(raw)
	if !ok {
		return forge, msg.WithHint(fmt.Errorf("its remote %s is no HOST/OWNER/NAME that gh can reach", remote),
			"push the branch "+r.Branch+" yourself, from "+msg.Quote(r.Origin))
	}
	if forge.overSSH {
		forge.host = git.ResolveSSHAlias(ctx, r.host, forge.host)
	}
	if strings.HasSuffix(forge.host, ".github.com") {
		forge.host = "github.com"
	}
	return forge, nil
}
