package pull

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/ticket"
)

const heads = "refs/heads/"

// commit returns the commit that a full ref or a hash names in the user's repository, or "".
func (r *repo) commit(ctx context.Context, name string) string {
	hash, _ := r.git(ctx, "rev-parse", "--quiet", "--verify", "--end-of-options", name+"^{commit}") // the failure is the answer
	return hash
}

// commits lists commits, newest first and without merges.
func (r *repo) commits(ctx context.Context, args ...string) ([]string, error) {
	list, err := r.git(ctx, slices.Concat([]string{"rev-list", "--topo-order", "--no-merges"}, args, []string{"--"})...)
	return strings.Fields(list), err
}

func (r *repo) fetch(ctx context.Context, remote, refspec string) error {
	_, err := r.git(ctx, "fetch", "--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head", "--", remote, refspec)
	return err
}

// freshBase returns the commit that the remote has for the base now.
func (r *repo) freshBase(ctx context.Context) (string, error) {
	if _, err := r.git(ctx, "check-ref-format", heads+r.Base); err != nil || r.Base == r.Branch {
		return "", msg.WithHint(fmt.Errorf("%q cannot be the base of %s", msg.Clip(r.Base), r.Branch), "name another branch with --base")
	}
	base, err := ticket.FetchBase(ctx, r.host, r.Repo)
	if err != nil {
		return "", fmt.Errorf("fetching the base %s: %w", r.Base, err)
	}
	return base, nil
}

// published returns the commit that the remote has for a branch, or "".
func (r *repo) published(ctx context.Context, branch string) (string, error) {
	list, err := r.git(ctx, "ls-remote", "--", r.pushTo, heads+branch)
	for entry := range strings.SplitSeq(list, "\n") {
		if hash, ref, _ := strings.Cut(entry, "\t"); ref == heads+branch {
			return hash, err
		}
	}
	return "", err
}

// push makes tip the remote's branch, and changes nothing else there.
func (r *repo) push(ctx context.Context, tip, base string) error {
	there, err := r.published(ctx, r.Branch)
	if err != nil || there == tip {
		return err
	}
	if there != "" {
		if err := r.checkReplace(ctx, there, tip, base); err != nil {
			return err
		}
	}
	// The lease makes the push fail if the branch has moved since it was looked at.
	_, err = r.git(ctx, "push", "--quiet", "--no-verify", "--no-follow-tags", "--force-with-lease="+heads+r.Branch+":"+there,
		"--", r.pushTo, tip+":"+heads+r.Branch)
	return err
}

// checkReplace refuses a tip that would take someone else's work off the remote's branch.
func (r *repo) checkReplace(ctx context.Context, there, tip, base string) error {
	if _, err := r.git(ctx, "merge-base", "--is-ancestor", there, tip); err == nil {
		return nil
	}
	refusal := msg.WithHint(fmt.Errorf("the branch %s on %s has someone else's commits that the ticket lacks, and is left as it is", r.Branch, r.pushTo),
		"take them in with git merge "+there+" in the ticket's sandbox, and run paddock pr again")
	if there != r.Pushed {
		// The folder borrows the user's objects, so this is what lets the sandbox merge them.
		if err := r.fetch(ctx, r.pushTo, "+"+heads+r.Branch+":refs/remotes/"+r.pushTo+"/"+r.Branch); err != nil {
			return err
		}
		return refusal
	}
	// The last push may itself have held commits of others. A rebase keeps their author and its date.
	var sides [2][]string
	for i, span := range []string{tip + ".." + there, there + ".." + tip} {
		log, err := r.git(ctx, "log", "--no-merges", "--format=%at %ae", span, "^"+base, "--")
		if err != nil {
			return err
		}
		sides[i] = strings.Split(log, "\n")
	}
	own := r.config(ctx, "user.email")
	for _, dropped := range sides[0] {
		if _, author, ok := strings.Cut(dropped, " "); ok && !strings.EqualFold(author, own) && !slices.Contains(sides[1], dropped) {
			return refusal
		}
	}
	return nil
}
