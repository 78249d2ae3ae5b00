//go:build roq_unsafe_confirm

package replica

// unsafeConfirmTestHook makes a leader apply, and so confirm, proposals that only its own commit log holds.
// This loses confirmed messages. It exists to show that the torture test notices.
func (n *node) unsafeConfirmTestHook() error {
	for end := n.log.Last().Index + 1; n.leader.leadership != 0 && n.machineApplied+1 < end; {
		entries, err := n.log.Read(n.machineApplied+1, end, maxAppendBytes)
		if err != nil {
			return err
		}
		for _, e := range entries {
			if e.Type != TypeProposal {
				return nil
			}
			if err := n.applyEntry(e); err != nil {
				return err
			}
			n.replica.applied.Store(e.Index)
		}
	}
	return nil
}
