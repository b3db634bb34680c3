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
	"github.com/paddock-sandbox/paddock/internal/workspace/ticket"
)

// An address is a repository on a forge. Its parts hold nothing that needs escaping, in a URL or on a terminal.
type address struct {
	host, owner, name string
	overSSH           bool
}

func isName(s string) bool {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
	return strings.Trim(s, ".") != "" && strings.Trim(s, letters) == ""
}

// parseAddress reads a remote's URL, in any of git's spellings.
func parseAddress(remote string) (address, bool) {
	if before, path, ok := strings.Cut(remote, ":"); ok && !strings.Contains(remote, "://") && !strings.Contains(before, "/") {
		remote = "ssh://" + before + "/" + path
	}
	u, err := url.Parse(remote)
	if err != nil {
		return address{}, false
	}
	a := address{host: strings.ToLower(u.Hostname()), overSSH: strings.Contains(u.Scheme, "ssh")}
	a.owner, a.name, _ = strings.Cut(strings.TrimSuffix(strings.Trim(u.Path, "/"), ".git"), "/")
	// gh knows a host by its name alone, and would take another port's repository for that of port 443.
	web := (u.Scheme == "https" || u.Scheme == "http") && (u.Port() == "" || u.Port() == "443")
	return a, (a.overSSH || web) && isName(a.host) && a.host[0] != '-' && isName(a.owner) && isName(a.name)
}

// A repo is one of a ticket's repositories, as the user's own config describes it.
type repo struct {
	ticket.Repo
	host host.Host
	// pushTo is the remote that takes the branch, and owner its owner. It is not Remote when the user has a fork.
	pushTo, owner string
	at            address
}

func locate(ctx context.Context, h host.Host, of ticket.Repo) (*repo, error) {
	r := &repo{Repo: of, host: h}
	if r.Remote == "" {
		r.Remote = "origin" // it may have been added since
	}
	var err error
	if r.at, err = r.address(ctx, r.Remote); err != nil {
		return nil, err
	}
	r.pushTo, r.owner = cmp.Or(r.config(ctx, "remote.pushDefault"), r.Remote), r.at.owner
	if r.pushTo == r.Remote {
		return r, nil
	}
	fork, err := r.address(ctx, r.pushTo)
	r.owner = fork.owner
	return r, err
}

func (r *repo) git(ctx context.Context, args ...string) (string, error) {
	return ticket.Git(ctx, r.host, r.Repo, args...)
}

func (r *repo) config(ctx context.Context, key string) string {
	value, _ := r.git(ctx, "config", "--get", key) // it fails for a key that is not set
	return value
}

func (r *repo) address(ctx context.Context, remote string) (address, error) {
	// The URL is never shown, as it may hold a password.
	raw, err := r.git(ctx, "remote", "get-url", "--", remote)
	if ctx.Err() != nil {
		return address{}, ctx.Err()
	} else if err != nil {
		return address{}, msg.WithHint(errors.New("it has no remote "+remote),
			"add one: git -C "+msg.Quote(r.Origin)+" remote add "+msg.Quote(remote)+" URL")
	}
	a, ok := parseAddress(raw)
	if !ok {
		return a, msg.WithHint(fmt.Errorf("its remote %s is no HOST/OWNER/NAME that gh can reach", remote),
			"push the branch "+r.Branch+" yourself, from "+msg.Quote(r.Origin))
	}
	if a.overSSH {
		a.host = realHost(ctx, r.host, a.host)
	}
	if strings.HasSuffix(a.host, ".github.com") {
		a.host = "github.com"
	}
	return a, nil
}

// realHost looks an alias up in the user's ssh config. That makes no connection.
func realHost(ctx context.Context, h host.Host, alias string) string {
	cmd, err := h.Command(ctx, "ssh", "-G", "--", alias)
	if err != nil || alias == "github.com" {
		return alias
	}
	cmd.WaitDelay = pipeDelay
	settings, _ := cmd.Output() // with no answer, the alias stands
	for line := range strings.SplitSeq(string(settings), "\n") {
		if name, ok := strings.CutPrefix(line, "hostname "); ok && isName(name) {
			return name
		}
	}
	return alias
}
