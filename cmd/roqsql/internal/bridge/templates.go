package bridge

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/roq-go/roq/client"
)

// templates is the table's content when it was last mirrored, or nil.
type templates map[string][]byte

// mirrorTemplates makes the queue's shared values equal to the table of templates, if that has changed. A template
// that the cluster refuses is logged, and holds up no row.
func (s *sender) mirrorTemplates(ctx context.Context) error {
	if s.Table.Templates == "" {
		return nil
	}
	// Reading just past the limits shows what exceeds them.
	wanted, err := s.rows.Templates(ctx, client.MaxValues+1, client.MaxValueSize+1)
	if err != nil || s.templates != nil && maps.EqualFunc(wanted, s.templates, bytes.Equal) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	values, err := s.cluster.Values(ctx, s.Queue)
	if err != nil {
		return err
	}
	for name := range values {
		if _, keep := wanted[name]; !keep {
			if err := s.cluster.RemoveValue(ctx, s.Queue, name); err != nil {
				return err
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if value, exists := values[name]; exists && bytes.Equal(value, wanted[name]) {
			continue
		}
		if len(wanted[name]) > client.MaxValueSize {
			s.Log.Error("a template is too large, and is not mirrored", "name", name, "limit", client.MaxValueSize)
			continue
		}
		err := s.cluster.SetValue(ctx, s.Queue, name, wanted[name])
		if failure, ok := errors.AsType[*client.Failure](err); ok && (failure.Reason == client.ReasonInvalid || failure.Reason == client.ReasonConflict) {
			s.Log.Error("a template is not mirrored", "name", name, "error", err)
		} else if err != nil {
			return err
		}
	}
	s.templates = wanted
	return nil
}
