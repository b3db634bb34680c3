package checkpoint

import (
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// loginNames are files and directories that hold credentials. A snapshot leaves them out, along with dotenv files. The
// list is part of the stored format: if it grew, an undo would skip files that an earlier snapshot holds.
var loginNames = [...]string{".npmrc", ".netrc", ".pypirc", ".pgpass", ".aws", ".kube", ".env"}

// masks says which paths a snapshot leaves out.
type masks struct{ *rules.Rules }

func newMasks(mask, expose []string) masks {
	return masks{rules.New(spec.Guards{Mask: mask, Expose: expose}, rules.Found{})}
}

func (m masks) covers(path string) bool {
	_, name := split(path)
	name = strings.ToLower(name)
	isDotenv := strings.HasPrefix(name, ".env.") && secrets.ByFileName(name) != secrets.None
	isLogin := isDotenv || slices.Contains(loginNames[:], name)
	return isLogin && !m.Exposed(path) || m.Masked(path)
}
