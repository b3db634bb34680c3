package policy

// A Push names a repository, and the branches of it that can be pushed to.
type Push struct {
	// Origin says where it was written.
	Origin string
}

// ParsePush reads HOST/OWNER/REPOSITORY and patterns of branches.
func ParsePush(string, []string) (Push, error) { return Push{}, nil }
