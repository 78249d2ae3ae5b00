package wire

// Overrun is the error with which a handler gives a job back while its worker is still busy with it.
// The slot stays taken until Over is closed, so that other jobs do not time out waiting behind it.
type Overrun struct {
	Cause error
	Over  <-chan struct{}
}

func (o *Overrun) Error() string { return o.Cause.Error() }
