package safefs

import "strings"

// Join appends a name to a relative, slash-separated path. The top directory has the path "".
func Join(dir, name string) string {
	if dir == "" {
		return name
	}
	return dir + "/" + name
}

// Split is the inverse of Join.
func Split(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

// Under reports whether a slash-separated path is dir or is below it.
func Under(dir, path string) bool {
	if dir == "" {
		return true
	}
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/')
}
