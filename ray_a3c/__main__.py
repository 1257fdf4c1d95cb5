from ray_a3c.cli import main

if __name__ == "__main__":
    main(prog_name="ray-a3c")
