package store

import "path/filepath"

// LoginDirs returns a sandbox's private home, and the directory for the logins that are moved out of that home.
func (s Store) LoginDirs(id ID) (home, moved string) {
	dir := filepath.Join(s.State, "sandboxes", id.Namespace, id.Name)
	return filepath.Join(dir, HomeName), filepath.Join(dir, "logins")
}

// RefreshDir returns the directory through which all supervisors agree on who refreshes a login.
func (s Store) RefreshDir() string { return filepath.Join(s.State, "auth", "refresh") }
