package git

import (
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// Omitted describes what a partial clone or a sparse checkout leaves out.
type Omitted struct {
	// Promisor is the remote that has the objects that a partial clone lacks. It is "" for a full clone.
	Promisor string
	// Patterns is the content of the sparse-checkout file, and Sparse holds the related settings. Both are empty for a
	// full checkout.
	Patterns string
	Sparse   []Setting
}

// ReadOmitted returns what the working tree at top leaves out. top must be a path without symlinks.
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
