package secret

import "strings"

// PublicPrefix returns the start of a value that only says what kind of key it is, or "". A stand-in keeps it, because
// some clients decide by it how to send a key. Only prefixes from a fixed list count, so nothing secret is revealed.
func PublicPrefix(value string) string {
	// A prefix comes before any shorter one that it starts with.
	for _, prefix := range []string{
		"sk-ant-api03-", "sk-ant-oat01-", "sk-ant-admin01-", "sk-ant-", "sk-proj-", "sk-svcacct-", "sk-admin-", "sk-or-v1-", "sk-",
		"AIza", "ya29.", "gsk_", "xai-", "hf_", "ABSK", "bedrock-api-key-",
		"github_pat_", "ghp_", "gho_", "ghu_", "ghs_", "glpat-", "npm_", "pypi-", "xoxb-", "xoxp-", "sk_live_", "sk_test_",
	} {
		if strings.HasPrefix(value, prefix) {
			return prefix
		}
	}
	return ""
}
