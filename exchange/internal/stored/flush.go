package stored

import "context"

// AwaitStored returns nil once all that this leader has proposed so far is stored.
func (s *Store) AwaitStored(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.confirmLead(ctx, s.term)
}
