package client

import "github.com/roq-go/roq/internal/security/auth"

// Credentials say who the caller is, and which cluster it trusts. They come from [LoadCredentials].
type Credentials auth.Credentials

// LoadCredentials reads a file that "roqctl security init" or "roqctl user add" wrote. A host's
// bundle, which is a directory, serves too, and has every right.
func LoadCredentials(path string) (*Credentials, error) {
	credentials, err := auth.LoadCredentials(path)
	return (*Credentials)(credentials), err
}
