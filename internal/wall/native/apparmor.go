package native

import "errors"

// ErrAppArmor marks a refusal of namespaces that a profile for this binary would lift.
var ErrAppArmor = errors.New("AppArmor restricts user namespaces")
