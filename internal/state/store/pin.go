package store

// A Pin records which image a name resolved to, so that the sandbox keeps using that image.
type Pin struct {
	Name Path   `json:"name"`
	ID   string `json:"id"`
	// Digest is the image's digest in its registry.
	Digest string `json:"digest,omitempty"`
}

// Pinned returns the sandbox's pin for a name.
func (r Record) Pinned(name string) (Pin, bool) {
	for _, pin := range r.Images {
		if string(pin.Name) == name {
			return pin, true
		}
	}
	return Pin{}, false
}

// Pin adds a pin to the record, unless its name is pinned already. It returns the pin that is in effect.
func (b *Sandbox) Pin(pin Pin) (Pin, error) {
	err := b.Update(func(r *Record) error {
		if earlier, ok := r.Pinned(string(pin.Name)); ok {
			pin = earlier
		} else {
			r.Images = append(r.Images, pin)
		}
		return nil
	})
	return pin, err
}
