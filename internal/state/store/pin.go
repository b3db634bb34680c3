package store

// A Pin says which image a name stands for.
type Pin struct {
	Name Path   `json:"name"`
	ID   string `json:"id"`
	// Digest is what a registry has the image under.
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

// Pin adds a pin to the record, unless the name has one. It returns the one that holds.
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
