# What `leakgrid schema` says of each key, by its dotted path.
name: Names the sweep and its MLflow experiment. Up to 60 letters, digits, spaces and ._-+=,().
repeats: How many models each cell trains, on freshly drawn rows. It is 6 by default, and 1,000 for linear_loss. auto adds more until the verdicts are settled.
seed: Decides the rows, the initial weights, the batches and the attacks.

grid: The settings to vary. Each combination is a cell. Any data, model, train, audit or release setting can be an axis, by its dotted path.
grid.n: The training-set sizes. With a fixed split, all is every training row.
grid.epsilon: How far an adversary may move each input, such as 8/255 for images or 0.1 standard deviations for a table. It is not a privacy budget.
grid.method: The ways to train. standard has no defence, dp_sgd is differentially private, and the others train against an adversary.

data: The rows that models are trained on and attacked with.
data.kind: A built-in data set, or file for your own.
data.d: How many coordinates each generated row has.
data.mu: How far each class's mean is from 0, in every coordinate.
data.sigma: The standard deviation of each coordinate.
data.label_noise: The chance that a label is flipped. It must be below 0.5.
data.classes: Keeps only these classes, such as [3, 8].
data.pca: Replaces each image by this many principal components.
data.preprocess_on: Which rows the scaling or PCA is fitted on. reserved rows are never trained on or attacked. Fitting on members leaks by itself.
data.reserved_rows: How many rows are set aside to fit the scaling or PCA. By default a tenth, up to 2,000.
data.split: redraw draws training and unseen rows from all the data. fixed takes the unseen rows from the test file.
data.path: A table, an npz file or a folder of images, relative to the spec.
data.test: A second file of the same form, which the unseen rows come from.
data.label: The column or array to predict. Several columns are one label, one-hot. With no header, give its position from 1.
data.id: A column of unique names for the rows. It is no feature.
data.group: A column that says whose each row is. A person's rows then stay on one side of every split.
data.task: Whether the label is a class or a quantity. By default its values decide.
data.drop: Columns to leave out.
data.keep: The only columns to use as features.
data.categories: Columns to treat as categories, even if they look like numbers.
data.numbers: Columns to treat as numbers, even if they look like codes.
data.codes: Columns that a model gets as whole numbers, for an embedding. They are neither scaled nor attacked.
data.missing: What happens to a row with a missing value. impute fills in the mean, drop leaves the row out, and error refuses the file.
data.missing_values: 'More values that mean missing: [-999] in every column, or {pressure: [0]} in one. (words) is every cell that is no number.'
data.not_missing: 'Values that are real although they look missing, as in {region: [NA]}.'
data.standardise: Whether numbers are centred and scaled. They are by default.
data.header: The header's row from 1, or false if there is none. By default it is the first row that names the label.
data.footer: How many rows at the end are no data. By default they are found from the file. A pair gives the training file's and the test file's.
data.columns: Names for all the columns, in order.
data.sheet: The workbook's sheet that holds the table.
data.delimiter: What separates the columns. One character, or comma, semicolon, tab, pipe or space.
data.decimal: The decimal mark, point or comma.
data.encoding: The text's encoding, such as cp1250.
data.image_size: Scales and crops a folder's images to a square of this side.
data.channels: Whether an array's colour channels come first or last.
data.mirror: Whether train.augment may flip an image.
data.show_images: Whether report --with-rows shows the images that leak most and least.

model: The model that each cell trains.
model.kind: A built-in model, or sklearn, python, torchvision or backbone for one of your own.
model.gamma: The largest size that a weight may have.
model.l2: The strength of the penalty on the squared weights.
model.intercept: Whether the linear model has a constant term.
model.dropout: The share of units that are dropped in training.
model.activation: The network's activation. DP-SGD has a Fisher bound only with gelu or tanh.
model.hidden: The width of each hidden layer, such as [64, 64].
model.factory: Your function that builds a torch module from input_shape and num_classes, as nets.py:build or package.nets:build.
model.fit: Your own training. With a factory it is called as fit(model, x, y). Without one, fit(x, y) returns any model.
model.architecture: A classifier that torchvision lists, such as resnet34.
model.image_size: The side of the square that images are scaled to, inside the model.
model.weights: The frozen network's weights, as safetensors or npz.
model.mean: The mean of each colour channel that the frozen network expects.
model.std: The standard deviation of each colour channel that the frozen network expects.
model.estimator: The full path of an installed class, such as sklearn.ensemble.RandomForestClassifier.
model.params: The estimator's arguments by name. Each can be an axis, as model.params.max_depth.

train: How models are trained. What is left out gets a default that suits the model, which leakgrid plan shows.
train.epochs: How many passes training makes over the rows.
train.batch_size: The most rows in a batch.
train.optimiser: How a network takes its steps.
train.lr: The highest learning rate, which the schedule starts from or warms up to.
train.schedule: How the learning rate falls. step divides it by ten at half and at three quarters of the run, and one_cycle first warms it up.
train.momentum: SGD's momentum, or Adam's first beta.
train.weight_decay: The strength of a network's penalty on its weights.
train.label_smoothing: The share of each label that is spread over all the classes.
train.augment: Whether images are shifted at random in training.
train.audit_epochs: Epochs at which the model is attacked too, to show leakage through training.
train.precision: The arithmetic of training. auto is bf16 for a convolutional network on a GPU, and for a ResNet on a CPU that is built for it. Otherwise it is fp32.
train.norm: The norm that an adversary's radius is measured in, for training and for the audit.
train.irfil: How many times to reweight the rows so that they leak evenly. It needs exact Fisher information loss.
train.irfil_attribute: The column whose leakage is evened out, in place of the whole row's.
train.pgd_steps: How many steps the adversary takes in training. 10 by default.
train.pgd_step_size: The length of each of those steps, as a share of the radius.
train.trades_beta: How much TRADES weighs steady outputs against accuracy.
train.dp_epsilon: DP-SGD's privacy budget. Lower is more private. Give this or noise_multiplier.
train.noise_multiplier: DP-SGD's noise, as a multiple of clip_norm. Give this or dp_epsilon.
train.dp_delta: The chance that DP-SGD's guarantee fails. Keep it well under 1/n. 1e-5 by default.
train.clip_norm: The longest that one row's gradient may be under DP-SGD. 1 by default.
train.fil_coordinates: How many inputs Fisher information loss is measured along at each step of DP-SGD. 0 turns it off.

audit: How models are attacked and measured.
audit.references: Extra models for each repeat, which the strong attacks learn from. It must be even. 2 give a first comparison, whose size can be far off. Use 8 or more for a verdict that will stand.
audit.attacks: The membership attacks to run. By default, two on the loss and all that the references allow.
audit.epsilon: The one radius at which every cell is attacked. By default the grid's largest. 0 skips the adversarial attacks.
audit.pgd_steps: How many steps that attack takes.
audit.head_l2: The penalty of the last layer that is fitted again for a network's proxy Fisher information loss.
audit.head_hessian: Whether that layer's Hessian is used in full, or factored to save time and memory.
audit.attribute: A table's column that gets its own Fisher information loss, and attacks that try to recover its value.
audit.attribute_draws: How many noisy releases those attacks are averaged over.
audit.by: Columns whose subgroups get their own leakage. Classes always do.
audit.canaries: How many rows with a wrong label to plant. They stand for the worst-off rows.
audit.example_repeats: How many repeats have rows in the per-example table. 0 withholds them all.

release: Noise on the trained weights. Give at most one of its settings.
release.noise_std: The standard deviation of the noise. In the grid, null is no noise.
release.target_eta: Gives each model the noise at which its largest Fisher information loss is this.

resources: What the sweep may use. Only threads can change its numbers.
resources.gpus: The share of a GPU for each task, from 0 to 1, or auto.
resources.threads: The threads for each task.
resources.workers: The most tasks at once. auto fills the machine.
resources.checkpoint_seconds: The least time between a model's checkpoints. 300 by default.
resources.timeout: The most seconds that one model may take before its cell fails.

search: Makes the spec a search of its grid, for the least leakage at a given accuracy.
search.minimise: The measure of leakage to make small.
search.min_test_accuracy: The least accuracy on unseen rows that will do.
search.min_robust_accuracy: The least accuracy under attack that will do.
search.max_leakage_auc: The most leakage that will do. The search then seeks the most accurate cell that surely stays under it.
search.trials: How many cells are tried.
search.parallel: How many of them run at once.
search.fresh_repeats: The repeats on which the winner is measured again. By default twice repeats.

verdict: The question that the sweep answers.
verdict.metric: The measure of leakage that cells are compared by.
verdict.baseline: 'What each cell is compared with, such as {train.weight_decay: 0}. By default, standard training.'
verdict.margin: The largest difference that counts as about the same.
verdict.min_repeats: 'The repeats at which repeats: auto first judges the comparisons.'
verdict.max_repeats: 'The most repeats that repeats: auto may reach.'
