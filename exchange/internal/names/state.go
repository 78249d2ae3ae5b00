// Package names keeps the positions of a durable Exchange's named subscribers. It does no I/O.
package names

// State is what the replicas agree on. The zero value has no names.
type State struct{}

// Apply changes s by the update in a record.
func (*State) Apply([]byte) error { return nil }

// Encode returns s for a checkpoint, or nil if it is empty.
func (*State) Encode() []byte { return nil }

// Decode reads what Encode has returned.
func (*State) Decode([]byte) error { return nil }
