from pathlib import Path

from setuptools import find_packages, setup

# The wheels are for machines without ROS. Never install them beside a sourced ROS.
ROS = [
    "ros-rclpy[fastrtps]>=7.1.6,<10",
    "ros-diagnostic-msgs",
    "ros-sensor-msgs",
    "ros-std-msgs",
    "ros-std-srvs",
    "ros-trajectory-msgs",
]

setup(
    name="contract_gateway",
    version="0.1.0",
    description="A runtime gateway between a learned policy and a real SO-101 arm",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=["contract_gateway*", "safety_gate*"]),
    package_data={"": ["py.typed", "*.html", "*.css", "*.js", "templates/*"], "contract_gateway": ["configs/*"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/contract_gateway"]),
        ("share/contract_gateway", ["package.xml"]),
        ("share/contract_gateway/launch", [str(path) for path in Path("launch").glob("*.launch.py")]),
        ("share/contract_gateway/config", [str(path) for path in Path("config").iterdir()]),
    ],
    install_requires=[
        "av>=15",
        "jinja2>=3.1",
        "lz4>=4",
        "mcap>=1.2",
        "msgspec>=0.19",
        "numpy>=1.26",
        "opencv-python-headless>=4.10",
        "plotly>=6",
        "pyarrow>=15,<26",  # later ones install beside ROS's numpy 1.26, then refuse to import
        "pyyaml>=6",
        "pyzmq>=25",
        "rich>=13",
        "rosbags>=0.10",
        "safetensors>=0.4.3",
        "scipy>=1.11",
        "typer>=0.15",
        "websockets>=15",
        "zstandard>=0.22",
    ],
    extras_require={
        "ros": ROS,
        "sim": ["mujoco>=3.2,<4"],
        "arm": ["rustypot>=1.16,<2"],
        "lerobot": ["lerobot[dataset,training,hardware,feetech,diffusion]==0.7.1"],
        "baseline": ["scikit-learn>=1.3"],
        "dask": ["distributed>=2024.1"],
        "teacher": ["torch>=2.7", "transformers>=4.56"],
        "test": [
            "distributed>=2024.1",
            "hypothesis",
            "msgpack",
            "num2words>=0.5.14,<0.6",
            "threadpoolctl",
            "playwright",
            "pytest",
            "pytest-cov",
            "pytest-xdist",
            "scikit-learn>=1.3",
        ],
        "dev": ["colcon-package-selection", "colcon-ros", "import-linter", "mutmut", "mypy", "ruff", "types-PyYAML"],
    },
    entry_points={
        "console_scripts": ["contract-gateway = contract_gateway.cli.main:main"],
        "contract_gateway.scorers": [
            "tripwire = contract_gateway.evaluation.sabotage:Tripwire",
            "tower_uncertainty = contract_gateway.jenga.scorers:TowerUncertainty",
            "tower_prediction = contract_gateway.jenga.scorers:TowerPrediction",
        ],
    },
)
