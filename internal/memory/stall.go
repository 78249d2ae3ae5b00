package memory

import "time"

// BriefStall is the least time for which a reader may take nothing of what others wait for.
const BriefStall = time.Second

// crowd is the number of waiting leases above which a reader gets only [BriefStall].
const crowd = 16

// StallLimit returns how long a reader may stall with memory for which so many leases wait. Usual is the time for its kind
// of reader. A crowd shortens it, since those who wait may stall in their turn, and the last would wait for them all.
func StallLimit(usual time.Duration, waiting int) time.Duration {
	if waiting > crowd {
		return BriefStall
	}
	return usual
}
