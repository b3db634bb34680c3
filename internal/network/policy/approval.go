package policy

import "slices"

// LayerApproval is the layer of a Verdict that rests on the user's answer for one connection.
const LayerApproval = "approval"

// Approving returns the policy for one connection that the user let through. The approval lies below every rule,
// and is no address rule. With no name it is for a connection made to an address.
func (p *Policy) Approving(name string, port uint16) *Policy {
	rule := Rule{Action: Allow, name: name, wildcard: name == "", port: port}
	return &Policy{append(slices.Clip(p.layers), newIndex(Layer{Name: LayerApproval, Rules: []Rule{rule}}))}
}
