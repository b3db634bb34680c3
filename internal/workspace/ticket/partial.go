package ticket

import (
	"context"
	"fmt"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

// fetchFiles makes a partial clone fetch the objects that it needs to check out commits, which holds one commit per
// line. A folder and its sandbox do not have the user's credentials, so they could not fetch those objects from a
// private remote. For a sparse checkout, only the files that it includes are fetched.
func fetchFiles(ctx context.Context, h host.Host, repo Repo, omitted git.Omitted, commits string) error {
	if omitted.Promisor == "" {
		return nil
	}
	userRepo := userRepository(h, repo)
	list := []string{"rev-list", "--objects", "--no-walk", "--quiet", "--missing=print"}
	if omitted.Patterns != "" {
		blob, err := userRepo.runWithInput(ctx, omitted.Patterns, "hash-object", "-w", "--stdin")
		if err != nil {
			return err
		}
		list = append(list, "--filter=sparse:oid="+blob)
	}
	// The clone may be missing trees too. The first round fetches those with all their subtrees, and only then are the
	// missing files known.
	for range 2 {
		missing, err := userRepo.runWithInput(ctx, commits+"\n", append(list, "--stdin")...)
		if err != nil || missing == "" {
			return err
		}
		_, err = userRepo.runWithInput(ctx, strings.ReplaceAll(missing, "?", "")+"\n", "-c", "fetch.negotiationAlgorithm=noop",
			"fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--filter=blob:none", "--stdin", "--", omitted.Promisor)
		if err != nil {
			return msg.WithHint(fmt.Errorf("fetching the files that the partial clone lacks: %w", err), "check that git fetch works in your checkout, and run the command again")
		}
	}
	return nil
}

// fetchFilesToRebase calls fetchFiles for the base, for the branch's own commits, and for the commit where the branch
// forked from the base.
func fetchFilesToRebase(ctx context.Context, h host.Host, repo Repo, base string) error {
	omitted := git.ReadOmitted(h, repo.Origin)
	if omitted.Promisor == "" {
		return nil
	}
	commits, err := Git(ctx, h, repo, "rev-list", "--boundary", "--ignore-missing", branchPrefix+repo.Branch, "^"+base, "--")
	if err != nil {
		return err
	}
	return fetchFiles(ctx, h, repo, omitted, base+"\n"+strings.ReplaceAll(commits, "-", ""))
}
