package ticket

import (
	"context"
	"fmt"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

// fetchFiles has a partial clone fetch what it lacks for a checkout of some commits, given one on each line.
// Neither a folder nor its sandbox has the user's credentials, so they could not fetch it from a private remote.
// For a sparse checkout, only the files that it would have are fetched.
func fetchFiles(ctx context.Context, h host.Host, r Repo, omitted git.Omitted, commits string) error {
	if omitted.Promisor == "" {
		return nil
	}
	own := users(h, r)
	list := []string{"rev-list", "--objects", "--no-walk", "--quiet", "--missing=print"}
	if omitted.Patterns != "" {
		blob, err := own.feed(ctx, omitted.Patterns, "hash-object", "-w", "--stdin")
		if err != nil {
			return err
		}
		list = append(list, "--filter=sparse:oid="+blob)
	}
	// A clone may lack trees too. Those come first, each with all trees below it, and only then are the files known.
	for range 2 {
		missing, err := own.feed(ctx, commits+"\n", append(list, "--stdin")...)
		if err != nil || missing == "" {
			return err
		}
		_, err = own.feed(ctx, strings.ReplaceAll(missing, "?", "")+"\n", "-c", "fetch.negotiationAlgorithm=noop",
			"fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--filter=blob:none", "--stdin", "--", omitted.Promisor)
		if err != nil {
			return msg.WithHint(fmt.Errorf("fetching the files that the partial clone lacks: %w", err), "check that git fetch works in your checkout, and run the command again")
		}
	}
	return nil
}

// fetchFilesToRebase is fetchFiles for a base, the branch's own commits, and the commit at which it left the base.
func fetchFilesToRebase(ctx context.Context, h host.Host, r Repo, base string) error {
	omitted := git.ReadOmitted(h, r.Origin)
	if omitted.Promisor == "" {
		return nil
	}
	own, err := Git(ctx, h, r, "rev-list", "--boundary", "--ignore-missing", heads+r.Branch, "^"+base, "--")
	if err != nil {
		return err
	}
	return fetchFiles(ctx, h, r, omitted, base+"\n"+strings.ReplaceAll(own, "-", ""))
}
