package listing

import "os"

// A FolderCache keeps open the last folder that was asked for, since entries come folder by folder.
// The zero value is ready.
type FolderCache struct {
	root, folder *os.Root
	path         string
}

// Open returns the folder at path within root. It is good until the next call.
func (c *FolderCache) Open(root *os.Root, path string) (*os.Root, error) {
	if c.root == root && c.path == path {
		return c.folder, nil
	}
	c.Close()
	folder, err := root.OpenRoot(path + "/.") // the dot keeps a named pipe from being opened, which would block
	if err != nil {
		return nil, err
	}
	*c = FolderCache{root: root, folder: folder, path: path}
	return folder, nil
}

// Close closes the folder.
func (c *FolderCache) Close() {
	if c.folder != nil {
		c.folder.Close()
	}
	*c = FolderCache{}
}
