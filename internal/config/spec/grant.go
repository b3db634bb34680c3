package spec

// A Grant says what a sandbox may do with the user's gh login on one GitHub host. Package github enforces it.
type Grant struct {
	// Host is github.com, or the name of an enterprise server.
	Host string `json:"host"`
	// Write lists the repositories, as OWNER/NAME, that can be read and pushed to, and whose pull requests and issues
	// can be changed. Those in Read can only be read.
	Write []string `json:"write,omitempty"`
	Read  []string `json:"read,omitempty"`
}
