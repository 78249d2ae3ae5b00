package exchange

import (
	"time"
)

// Status returns the figures as they are now.
func (x *Exchange) Status() (status Status) {
	if x.store != nil {
		status.Replica, status.End, status.Groups = x.store.Status(), x.store.End(), x.store.GroupStats()
		status.Full = x.store.Full()
		_, status.StoredBytes = x.store.Retained()
	}
	status.Malformed, status.Paced = x.malformed.Load(), time.Duration(x.paced.Load())
	r := x.router
	r.mu.Lock()
	defer r.mu.Unlock()
	status.Traffic, status.Publishers, status.Subscribers = r.total, len(r.publishers), len(r.subscribers)
	for s := range r.subscribers {
		status.PendingBytes += s.conn.Pending()
	}
	return status
}
