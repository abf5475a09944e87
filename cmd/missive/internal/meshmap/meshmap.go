// Package meshmap has the mesh command, which shares a key-value map among the members of a mesh.
package meshmap

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/internal/base/keyfile"
	"github.com/missive/missive/internal/base/pasted"
	"github.com/missive/missive/mesh"
)

type meshFlags struct {
	cli.NodeFlags
	wait             cli.Wait
	join             []string
	name, secretFile string
}

// Commands returns the package's commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{newMeshCommand()}
}

func newMeshCommand() *cobra.Command {
	var flags meshFlags
	cmd := &cobra.Command{
		Use:   "mesh [COMMAND]",
		Short: "Share a key-value map with the members of a mesh",
		Long: `Start a mesh, or --join one, and hold a copy of its key-value map. With a
COMMAND, run that and leave. With none, print this node's address on standard
error, take commands from standard input, and stay until "quit" or Ctrl-C.

` + meshCommands + `

Of two writes to a key the later wins. The map lives in its members' memory, and
ends with the last of them. Anyone who can connect may join, unless --secret or
--allow is given. Listen on an --addr that other machines can reach to let them.`,
		Example: `  missive mesh --addr 0.0.0.0:4001 --secret mesh.secret
  missive mesh --join ADDR --secret mesh.secret set motd hello
  missive mesh --join ADDR --secret mesh.secret set -- offset -5
  missive mesh --join ADDR --secret mesh.secret topology | dot -Tsvg > mesh.svg`,
		RunE: flags.run,
	}
	flags.AddListening(cmd)
	flags.AddFinding(cmd)
	cmd.Flags().StringArrayVar(&flags.join, "join", nil, "join through the member at `ADDR`; repeatable")
	flags.wait.Add(cmd, "a member")
	cmd.Flags().StringVar(&flags.name, "name", "default", "the mesh's `NAME`")
	cmd.Flags().StringVar(&flags.secretFile, "secret", "", "admit only those with the secret in `FILE`, which a new mesh creates if missing")
	return cmd
}

func (f *meshFlags) run(cmd *cobra.Command, args []string) error {
	var seeds []missive.Addr
	for _, text := range f.join {
		addr, err := f.Target(text)
		if err != nil {
			return err
		}
		seeds = append(seeds, addr)
	}
	if len(args) > 0 {
		if err := checkMeshCommand(args); err != nil {
			return cli.Usagef("%w", err)
		}
		if len(seeds) == 0 {
			return cli.Usagef("%s needs --join, to say which mesh", args[0])
		}
	}
	config, err := f.meshConfig(cmd)
	if err != nil {
		return err
	}
	return f.WithNode(cmd, func(node *missive.Node) error {
		m, err := mesh.New(node, config)
		if err != nil {
			return err
		}
		r, err := newReplica(m, node.ID(), cmd.OutOrStdout())
		if err == nil {
			err = f.wait.For(cmd, func() error { return r.join(cmd.Context(), seeds) })
		}
		if err == nil && len(args) > 0 {
			err = r.runOnce(cmd.Context(), args)
		} else if err == nil {
			err = f.Announce(cmd, node)
			if err == nil {
				err = r.runInput(cmd.Context(), cmd.InOrStdin(), cmd.ErrOrStderr())
			}
		}
		err = errors.Join(err, m.Close())
		// The node would report what members that have gone did not get. The mesh has
		// made up for that, so it is no reason to exit with an error.
		_ = node.Close()
		return err
	})
}

func (f *meshFlags) meshConfig(cmd *cobra.Command) (config mesh.Config, err error) {
	node, err := f.Config(cmd)
	if err != nil {
		return config, err
	}
	config = mesh.Config{Name: pasted.Trim(f.name), Admit: node.Admit, Logger: node.Logger}
	if !cmd.Flags().Changed("secret") {
		return config, nil
	}
	if f.secretFile == "" {
		return config, cli.Usagef("--secret is empty: it needs a file name")
	}
	if _, err := mesh.ParseSecret(f.secretFile); err == nil {
		return config, cli.Usagef("--secret takes the name of a file, so that the secret stays off the command line")
	}
	config.Secret, err = readSecret(f.secretFile)
	if errors.Is(err, fs.ErrNotExist) && len(f.join) == 0 {
		config.Secret, err = createSecret(f.secretFile)
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	if err != nil {
		return config, fmt.Errorf("secret file %s: %w", f.secretFile, err)
	}
	return config, nil
}

func readSecret(path string) (mesh.Secret, error) {
	f, err := os.Open(path)
	if err != nil {
		return mesh.Secret{}, err
	}
	defer f.Close()
	text, err := io.ReadAll(pasted.NewReader(io.LimitReader(f, keyfile.MaxSize)))
	if err != nil {
		return mesh.Secret{}, err
	}
	return mesh.ParseSecret(pasted.Trim(string(text)))
}

func createSecret(path string) (mesh.Secret, error) {
	secret := mesh.NewSecret()
	return secret, keyfile.CreatePrivate(path, []byte(secret.Text()+"\n"))
}
