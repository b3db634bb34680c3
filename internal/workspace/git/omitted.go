package git

import (
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// Omitted says what a checkout does without.
type Omitted struct {
	// Promisor is the remote that has the objects which a partial clone lacks. It is "" for a full clone.
	Promisor string
	// Patterns say which files a sparse checkout has, and Sparse holds the settings that go with them. Both are empty for a full one.
	Patterns string
	Sparse   []Setting
}

// ReadOmitted reads that from the git directory of the worktree at top, which must be a real path.
func ReadOmitted(h host.Host, top string) Omitted {
	gitDir, config := readRepoConfig(h, top)
	omitted := Omitted{Promisor: LastValue(config.settings, "extensions.partialclone")}
	for _, s := range config.settings {
		section, subsection, name := splitConfigKey(s.Key)
		if omitted.Promisor == "" && section == "remote" && name == "promisor" && isTrue(s.Value) {
			omitted.Promisor = strings.TrimPrefix(subsection, ".")
		}
	}
	if isTrue(LastValue(config.settings, "core.sparsecheckout")) {
		omitted.Patterns = smallFileIn(gitDir, sparseFile)
	}
	for _, key := range []string{"core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse"} {
		if omitted.Patterns != "" && isTrue(LastValue(config.settings, key)) {
			omitted.Sparse = append(omitted.Sparse, Setting{key, "true"})
		}
	}
	return omitted
}
